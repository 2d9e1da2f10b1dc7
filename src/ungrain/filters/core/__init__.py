"""What every stage is built from: the schedule, ring buffers and kernel launches."""
