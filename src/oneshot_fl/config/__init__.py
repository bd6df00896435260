"""Settings, studies expanded into runs, and what names a result. Imports no torch."""
