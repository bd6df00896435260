"""From stored results to metrics, figures, tables and the HTML page."""
