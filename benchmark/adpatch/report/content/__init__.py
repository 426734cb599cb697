"""What a report says, as plain text and numbers."""
