"""The bench window. It only asks and shows: `backstage` runs the workflows, in other processes."""
