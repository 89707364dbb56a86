"""Every step between the dialects, one folder for each phase."""
