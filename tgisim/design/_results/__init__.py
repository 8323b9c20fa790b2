"""The results of design searches, forecasts and early decisions."""
