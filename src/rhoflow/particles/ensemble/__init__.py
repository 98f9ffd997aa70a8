"""What all particle systems share: replicas, their schedule, their running and their results."""
