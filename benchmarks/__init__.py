"""Speed, always beside a peer that runs in the same process or the same minute."""
