package lookahead

import (
	"context"

	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/schema"
)

// TableAt reads a table as it is at a mark. It returns nil if the log has DDL for it after the mark.
func (s *Source) TableAt(ctx context.Context, name schema.Name, at progress.Mark) (*schema.Table, error) {
	live, err := s.Table(ctx, name)
	if err != nil || live == nil {
		return nil, err
	}
	if s.ahead == nil || s.ahead.behind(at) {
		s.ahead = newStretch(at)
	}
	if err := s.scan(ctx); err != nil {
		s.Close()
		return nil, err
	}
	for i := s.ahead.next(name, 0); i >= 0; i = s.ahead.next(name, i+1) {
		if !Passed(at, s.ahead.statements[i].in) {
			return nil, nil
		}
	}
	return live, nil
}
