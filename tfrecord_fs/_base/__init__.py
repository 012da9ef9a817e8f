"""What every package needs: errors, settings, checks of arguments, threads and workers."""
