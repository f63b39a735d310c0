// Command partwise is a partition-aware MySQL replication applier.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime/debug"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
	"golang.org/x/term"

	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/command/config"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
)

// exitTransient is the exit code of every error that does not carry its own.
const exitTransient = 1

type commands struct {
	Run      runCommand      `cmd:"" help:"Replay a source's binlog onto a target."`
	Check    checkCommand    `cmd:"" help:"List what would make a run with these flags fail or go wrong. Writes nothing."`
	Status   statusCommand   `cmd:"" help:"Show a job's state, read from the target alone."`
	Pause    pauseCommand    `cmd:"" help:"Stop a job between two transactions, until resume."`
	Resume   resumeCommand   `cmd:"" help:"End a pause, or have a stopped job try again."`
	Skip     skipCommand     `cmd:"" help:"Show the transaction that stopped a job, and leave it out."`
	Verify   verifyCommand   `cmd:"" help:"Compare the target's rows with the source's, beside a running job too, and repair what differs."`
	Catchup  catchupCommand  `cmd:"" help:"Replay a lagging native replica's backlog in parallel, and hand it back to native replication."`
	Map      mapCommand      `cmd:"" help:"Show which target partitions take the rows of each source partition, as both servers are now."`
	Decode   decodeCommand   `cmd:"" help:"Print the row changes in binlog files, with their partition ids."`
	Cutover  cutoverCommand  `cmd:"" help:"End a migration: apply the rest, seal the job, and print the SQL that the target still needs and the way back."`
	Promote  promoteCommand  `cmd:"" help:"Make the target the primary when the source is lost, and point the source's native replicas at it."`
	Triggers triggersCommand `cmd:"" help:"Print the source's triggers that the target lacks, as a script for the cut-over."`
	Forget   forgetCommand   `cmd:"" help:"Remove a stopped job's state from the target. No user data is touched."`
	Version  versionCommand  `cmd:"" help:"Print the version."`

	Completion completionCommand `cmd:"" help:"Print a script that makes a shell complete commands and flags."`
}

func main() {
	keepThreadsFree()
	os.Exit(run(takeArguments()))
}

func newParser() *kong.Kong {
	return kong.Must(&commands{}, append(config.Options(),
		kong.Name("partwise"), kong.Description("A partition-aware MySQL replication applier."),
		kong.BindTo(context.Background(), (*context.Context)(nil)), runDefaults,
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)))...)
}

func run(args []string) int {
	parser := newParser()
	kongplete.Complete(parser)
	if len(args) == 0 {
		args = []string{"--help"}
		parser.Exit = func(int) { os.Exit(int(errclass.Usage)) }
	}
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "partwise:", explainUsage(err))
		return int(errclass.Usage)
	}
	err = runJobs(command)
	if err == nil {
		return 0
	}
	message := explain(err)
	if term.IsTerminal(int(os.Stderr.Fd())) {
		message = advice.Unfold(message)
	}
	fmt.Fprintln(os.Stderr, "partwise:", message)
	if classified, ok := errors.AsType[*errclass.Error](err); ok {
		return classified.ExitCode()
	}
	return exitTransient
}

// strayAccount matches a word that no flag took, up to its last @. It may be a URL
// without its scheme, or the rest of one whose password the shell split at a space.
var strayAccount = regexp.MustCompile(`(?s)(unexpected argument ).*@`)

// explainUsage returns the message for a command line or a configuration file that cannot be read.
func explainUsage(err error) string {
	next := advice.Partwise("--help")
	if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context != nil && failure.Context.Selected() != nil {
		next = advice.Partwise(failure.Context.Selected().Name, "--help")
	}
	if _, ok := errors.AsType[config.FileError](err); ok {
		next = advice.Words("correct the configuration file").See("docs/reference/configuration.md")
	}
	return db.WithoutPasswords(strayAccount.ReplaceAllString(err.Error(), "$1...@")) + next.Line()
}

// explain returns the message for a command's failure.
func explain(err error) string {
	text := db.WithoutPasswords(err.Error())
	if errors.Is(err, db.ErrConnection) && !strings.Contains(text, "\n  next: ") {
		text += errclass.Unreachable().Line()
	}
	return text
}

// release is set by the linker in a packaged build.
var release string

type versionCommand struct{}

func (versionCommand) Run() error {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	_, err := fmt.Println("partwise", cmp.Or(release, version))
	return err
}
