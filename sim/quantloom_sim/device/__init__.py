"""Running hardware behind one small interface, and the jobs that it is given."""
