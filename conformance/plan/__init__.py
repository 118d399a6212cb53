"""What a subject is asked: the cases, the runs of its loops, and the golden vectors."""
