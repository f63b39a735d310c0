package check

import (
	"context"
	"errors"
	"io"

	"github.com/partwise/partwise/internal/archive"
	"github.com/partwise/partwise/internal/progress"
)

// Files reads an archive from a mark to its end, and finds the gap or damage at which replay would stop.
func Files(ctx context.Context, files *archive.Archive, from progress.Mark) ([]Finding, error) {
	log, err := files.Open(ctx, archive.Config{From: from})
	if err == nil {
		defer log.Close()
	}
	for err == nil {
		_, err = log.Next(ctx)
	}
	if errors.Is(err, io.EOF) || ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return []Finding{Of(MissingLog, err)}, nil
}
