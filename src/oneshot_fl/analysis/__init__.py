"""From stored results to metrics, summaries and verdicts on the papers' claims."""
