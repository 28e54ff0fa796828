"""Unattended work: schedules start runs, and webhooks report on them. A run needs neither."""
