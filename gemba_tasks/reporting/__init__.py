"""The morning's report: what it holds, and its wording for every place that shows it."""
