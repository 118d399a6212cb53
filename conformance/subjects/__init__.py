"""Running a subject: loading it, calling it, and surviving it. Nothing here knows the answers."""
