"""From a command with several values to rounds of jobs, and from those to a report. Start at `sweeper`."""
