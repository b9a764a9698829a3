"""The named parts of an Eye: how each is predicted, corrected and packed for storing."""
