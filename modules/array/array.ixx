/// Growable vectors, generators and formatting.
export module ferrocu.array;
