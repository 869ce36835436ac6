"""What a job needs of a GPU's memory, and the settings that keep it within that."""
