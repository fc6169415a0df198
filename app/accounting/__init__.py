"""What a turn has done, for the metrics and the log. Nothing here changes a reply."""
