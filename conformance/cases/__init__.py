"""What a subject is asked: inputs, the answers to them, and the rule that judges a reply."""
