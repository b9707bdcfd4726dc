"""One plain function for each job. The command line, the window and scripts all call these."""
