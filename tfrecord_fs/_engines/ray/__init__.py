"""Examples as a Ray dataset, and back. The public functions import Ray when they are called."""
