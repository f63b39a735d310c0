// Package config fills in the flags that a command line leaves out, from PARTWISE_*
// variables and from a TOML file. The flags come from kong's model; by name it knows only those that tell jobs apart.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/partwise/partwise/internal/base/usertext"
)

const (
	prefix     = "PARTWISE_"
	configFlag = "config"
	// linesTag marks a repeatable flag whose values may hold commas. Its variable has one value a line.
	linesTag = "lines"
)

type flags struct {
	Config string `placeholder:"FILE" help:"A TOML file of flags. The command line wins over PARTWISE_* variables, and those over the file."`
}

// Options add --config to a parser, and have it consult the file and the environment.
func Options() []kong.Option {
	return []kong.Option{kong.Embed(&flags{}), kong.Bind(&reading{}), kong.WithBeforeResolve(addResolver)}
}

// FileError says that the TOML file cannot be read, has a key that is no flag, or lacks the job that is asked for.
type FileError struct{ error }

// A setting is a flag's value as the command line would have it.
type setting struct {
	// origin names the variable, or the file and the key.
	origin string
	values []string
	list   bool
}

// reading is what a parser knows of the file. The file is read once, however many jobs it has.
type reading struct {
	// file is nil until it has been read.
	file *file
	// jobs are those that the command line means, and job indexes the one that the parser is for.
	jobs []candidate
	job  int
}

func addResolver(ctx *kong.Context, step *kong.Path, r *reading) error {
	if step.App == nil { // kong calls a hook for every word of the command line
		return nil
	}
	if r.file == nil {
		warnOfTypos(ctx.Stderr, ctx.Model.Node)
		r = &reading{}
		if err := r.read(ctx); err != nil {
			return FileError{err}
		}
	}
	ctx.Bind(r)
	pinned := r.pin(ctx)
	ctx.AddResolver(kong.ResolverFunc(func(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		s, found := pinned[flag.Name]
		if !found {
			s, found = r.lookUp(ctx.Selected(), flag)
		}
		if !found || !settable(flag) {
			return nil, nil
		}
		value, err := s.valueFor(flag)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.origin, err)
		}
		return value, nil
	}))
	return nil
}

func (r *reading) read(ctx *kong.Context) (err error) {
	r.file = &file{}
	if path := configPath(ctx); path != "" {
		if r.file, err = readFile(path, ctx.Model.Node); err != nil {
			return err
		}
	}
	r.jobs, err = r.file.chooseJobs(ctx)
	return err
}

// pin gives --job and --target the values of the parser's job alone, where they have picked it among
// others. It rewrites those on the command line, and returns both for the resolver.
func (r *reading) pin(ctx *kong.Context) map[string]setting {
	pinned := map[string]setting{}
	if len(r.jobs) == 0 {
		return pinned
	}
	job := r.jobs[r.job]
	for name, value := range map[string]string{jobFlag: job.name, targetFlag: job.target} {
		pinned[name] = setting{origin: job.origin, values: []string{value}}
		if step := onCommandLine(ctx, name); step != nil && step.Flag.IsSlice() {
			ctx.Value(step).Set(reflect.ValueOf([]string{value}))
		}
	}
	return pinned
}

func (r *reading) lookUp(command *kong.Node, flag *kong.Flag) (setting, bool) {
	if s, found := fromEnvironment(flag); found {
		return s, true
	}
	var own jobTable
	if len(r.jobs) > 0 {
		own = r.jobs[r.job].jobTable
	}
	return r.file.lookUpFor(own, command, flag.Name)
}

func configPath(ctx *kong.Context) string {
	if step := onCommandLine(ctx, configFlag); step != nil {
		return ctx.Value(step).String()
	}
	return os.Getenv(variable(configFlag))
}

func settable(flag *kong.Flag) bool { return flag.Name != configFlag && flag.Name != "help" }

// flagNames lists the settable flags of a command and of those below it.
func flagNames(node *kong.Node) (names []string) {
	for _, flag := range node.Flags {
		if settable(flag) {
			names = append(names, flag.Name)
		}
	}
	for _, child := range node.Children {
		names = append(names, flagNames(child)...)
	}
	return names
}

func variable(flag string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromEnvironment takes an empty variable for one that is not set, as templates leave them.
func fromEnvironment(flag *kong.Flag) (s setting, found bool) {
	s.origin = variable(flag.Name)
	text := strings.TrimSpace(os.Getenv(s.origin))
	if !flag.IsSlice() {
		s.values = []string{text}
		return s, text != ""
	}
	for line := range strings.Lines(text) {
		values := []string{line}
		if !flag.Tag.Has(linesTag) {
			values = kong.SplitEscaped(line, ',')
		}
		for _, value := range values {
			value = strings.TrimSpace(value)
			if value != "" {
				s.values = append(s.values, value)
			}
		}
	}
	return s, len(s.values) > 0
}

// warnOfTypos warns of a misspelt variable. It cannot refuse an unknown one: Kubernetes
// sets several for a Service named partwise, and password-env may name any.
func warnOfTypos(w io.Writer, app *kong.Node) {
	known := append(flagNames(app), configFlag)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		flag, ours := strings.CutPrefix(name, prefix)
		if !ours {
			continue
		}
		if nearest, distance := usertext.Nearest(flag, known); distance <= usertext.MaxTypoDistance && name != variable(nearest) {
			fmt.Fprintf(w, "partwise: warning: %s is ignored: did you mean %s?\n", name, variable(nearest))
		}
	}
}

// valueFor returns what kong takes from a resolver. It tries the value first,
// since kong's own error would not say where the value came from.
func (s setting) valueFor(flag *kong.Flag) (value any, err error) {
	switch {
	case flag.IsSlice():
		list := make([]any, len(s.values))
		for i, text := range s.values {
			list[i] = text
		}
		value = list
	case s.list:
		return nil, errors.New("takes one value, not a list")
	case flag.Enum != "":
		choices := flag.EnumSlice()
		i := slices.IndexFunc(choices, func(choice string) bool { return usertext.Fold(choice) == usertext.Fold(s.values[0]) })
		if i < 0 {
			return nil, fmt.Errorf("must be one of %s", strings.Join(choices, ", "))
		}
		value = choices[i]
	default:
		value = s.values[0]
	}
	scan := kong.Scan().PushTyped(value, kong.FlagValueToken)
	return value, flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: scan}, reflect.New(flag.Target.Type()).Elem())
}
