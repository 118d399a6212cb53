"""The one stage that calls the subject. It records what came back, and judges none of it."""
