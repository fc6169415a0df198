"""One small class for each thing that the proxy does to a choice beside splitting it."""
