"""What plugin authors use: a scaffold, a listing and the contract checks."""
