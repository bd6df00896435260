"""What each workflow rule does, as a function of a `Task`."""
