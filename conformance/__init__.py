"""The conformance suite. `runner.check` is the way in; docs/extending.md has the map."""
