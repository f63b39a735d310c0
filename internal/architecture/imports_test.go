// Package architecture holds the tests that guard the shape of the module.
package architecture

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/partwise/partwise/"

// libraries lists, for each package that can be used alone, all of ours that it may import.
var libraries = map[string][]string{
	"binlog":    nil,
	"partition": nil,
	"schema":    {"partition"},
}

// harness lists what must never reach the partwise binary.
var harness = []string{
	"internal/bench", "internal/binlogtest", "internal/child", "internal/dbdiff", "internal/demo",
	"internal/faultproxy", "internal/mysqld", "internal/mysqltest", "internal/runtest", "internal/testcert",
}

// graph maps each of our packages to what its non-test files import. Our own
// packages go by their directory. Reading the files here, not through go list,
// lets the test cache see when they change.
func graph(t *testing.T) map[string][]string {
	t.Helper()
	const root = "../.."
	imports := map[string][]string{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || path == root {
			return err
		}
		if entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if files, _ := filepath.Glob(filepath.Join(path, "*.go")); len(files) == 0 {
			return nil
		}
		pkg, err := build.ImportDir(path, 0)
		name := strings.TrimPrefix(filepath.ToSlash(path), root+"/")
		imports[name] = nil
		for _, imported := range pkg.Imports {
			imports[name] = append(imports[name], strings.TrimPrefix(imported, module))
		}
		if len(pkg.IgnoredGoFiles) > 0 && len(pkg.GoFiles) == 0 {
			return nil // all behind build tags
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}

func TestLibrariesImportOnlyDownwards(t *testing.T) {
	imports := graph(t)
	for library, allowed := range libraries {
		if len(imports[library]) == 0 {
			t.Errorf("package %s was not found", library)
		}
		for _, imported := range imports[library] {
			_, ours := imports[imported]
			private := strings.HasPrefix(imported, library+"/internal/")
			if ours && !private && !slices.Contains(allowed, imported) {
				t.Errorf("%s imports %s; of our packages it may import only %v", library, imported, allowed)
			}
		}
	}
}

func TestPartitionDoesNoIO(t *testing.T) {
	for _, imported := range graph(t)["partition"] {
		if top, _, _ := strings.Cut(imported, "/"); top == "os" || top == "net" || top == "syscall" {
			t.Errorf("partition imports %s, but must stay pure", imported)
		}
	}
}

func TestHarnessStaysOutOfTheProduct(t *testing.T) {
	imports := graph(t)
	seen := map[string]bool{}
	var visit func(pkg string)
	visit = func(pkg string) {
		if seen[pkg] {
			return
		}
		seen[pkg] = true
		for _, imported := range imports[pkg] {
			if imported == "testing" || slices.Contains(harness, imported) {
				t.Errorf("%s is part of the product and imports %s", pkg, imported)
			}
			visit(imported)
		}
	}
	for _, root := range []string{"cmd/partwise", "applier", "binlog", "partition", "schema"} {
		visit(root)
	}
}
