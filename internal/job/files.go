package job

import (
	"context"
	"errors"
	"io"

	"github.com/partwise/partwise/internal/backup"
	"github.com/partwise/partwise/internal/check"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/seed"
	"github.com/partwise/partwise/internal/source"
)

// startInFiles finds a job's first mark in an archive, and what the files and the target say of their server.
func startInFiles(ctx context.Context, env Env, from string) (mark progress.Mark, info source.Info, err error) {
	if mark, info.Version, err = env.Files.Start(ctx, from, env.Logger); err != nil {
		return mark, info, err
	}
	if err := env.Files.Check(ctx, env.Goal, mark); err != nil {
		return mark, info, err
	}
	conn, err := env.Target.Dial(ctx)
	if err != nil {
		return mark, info, err
	}
	defer conn.Close()
	// No file records this setting, and a restored backup has to share it.
	folds, err := conn.QueryValue(ctx, "SELECT @@GLOBAL.lower_case_table_names")
	if folds != "0" {
		info.LowerCaseTableNames = 1
	}
	return mark, info, err
}

// seedWithoutSource builds the dictionary for an archive. The target counts unless --source-schema names a file.
func (j *Job) seedWithoutSource(ctx context.Context, env Env, request Request, dump io.Reader) (*seed.Result, error) {
	if request.sourceSchema == "" {
		env.Logger.InfoContext(ctx, "the dictionary starts from the restored target's tables; "+
			"where their partitions or columns are not the source's as of --from, the job needs a dump in --from or --source-schema")
	}
	return seed.Offline(ctx, seed.Config{
		DialTarget: check.Dialer(env.Target), Filter: j.Filter, Server: j.Session(), Dump: dump,
		UseTarget: request.sourceSchema == "" || request.sourceSchema == schemaFromTarget,
	})
}

// withDump calls build with the SQL that describes the source at the start, or with nil.
// Without --source-schema that is a mysqldump file in --from, provided that it can be followed.
func withDump(ctx context.Context, env Env, request Request, build func(io.Reader) (*seed.Result, error)) (*seed.Result, error) {
	path, implied := request.sourceSchema, request.sourceSchema == "" && source.IsBackup(request.from) && backup.IsScript(request.from)
	if implied {
		path = request.from
		env.Logger.InfoContext(ctx, "the dump in --from also serves as --source-schema")
	} else if path == "" || path == schemaFromTarget {
		return build(nil)
	}
	dump, err := backup.Open(ctx, path)
	if err != nil {
		return nil, fault.BadUsage("--source-schema", err)
	}
	defer dump.Close()
	seeded, err := build(backup.WithoutRows(dump))
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case !errors.Is(err, seed.ErrDump) || fault.Transient(err) || fault.Denied(err):
		return seeded, err
	case !implied:
		return nil, fault.BadUsage("", err)
	}
	env.Logger.WarnContext(ctx, "going on without the dump's definitions", "cause", err)
	return build(nil)
}
