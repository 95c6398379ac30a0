"""Occupancy reports: one HTML page and one CSV file, from recordings, timed images or a site's history."""
