"""What every operator needs: its record, the modes, the tape, views and writes."""
