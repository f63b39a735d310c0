package job

import "time"

// Settings are the flags that protect a job's target. A run that omits one gets the
// stored value, and a run that gives one replaces it.
type Settings struct {
	Consistency string        `json:"consistency"`
	Writer      string        `json:"writer"`
	Delay       time.Duration `json:"delay"`
	RecordGTIDs bool          `json:"record_gtids"`
	// SpoolDir is empty for the cache directory of whoever runs the job.
	SpoolDir  string `json:"spool_dir"`
	SpoolSize int64  `json:"spool_size"`
	// LastSpoolDir is the directory that the last leader used, given or not.
	LastSpoolDir string `json:"last_spool_dir"`
}

// With returns the request for a run under these settings. A job that it creates stores them.
func (r Request) With(settings Settings) Request {
	r.settings = settings
	return r
}
