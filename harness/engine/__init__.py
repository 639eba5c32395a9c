"""The load engine that live runs and simulations share: arrivals, sessions, the cost budget and setup phases."""
