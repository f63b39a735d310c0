package applier

// OnDrift says what happens at a row that the target does not have as the source had it.
type OnDrift string

const (
	// OnDriftStop stops the job.
	OnDriftStop OnDrift = "stop"
	// OnDriftSourceWins gives the target the source's row, and counts a conflict.
	OnDriftSourceWins OnDrift = "source-wins"
)
