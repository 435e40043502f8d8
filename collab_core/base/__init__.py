"""What every layer uses: errors, options, atomic files and spelling."""
