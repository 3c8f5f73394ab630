"""Rolling out one episode: the team, its turns and tools, grading and replays."""
