"""The checks. Each takes an `Exam`, calls the subject, and records what it finds there."""
