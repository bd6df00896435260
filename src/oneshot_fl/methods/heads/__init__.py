"""The stages of the closed-form heads. `oneshot_fl.heads` has their arithmetic."""
