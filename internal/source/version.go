package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
)

// Role is the part that a server plays in a job.
type Role string

// The two roles.
const (
	AsSource Role = "source"
	AsTarget Role = "target"
)

// lookalikes speak MySQL's protocol, some under one of its version numbers, and
// name themselves in version or version_comment.
var lookalikes = []string{"MariaDB", "TiDB", "Vitess", "OceanBase", "SingleStore", "MemSQL", "Dolt", "StarRocks", "Doris"}

// Version is a MySQL release.
type Version struct{ Major, Minor, Patch int }

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// AtLeast reports whether v is the given release or a later one.
func (v Version) AtLeast(major, minor, patch int) bool {
	return slices.Compare([]int{v.Major, v.Minor, v.Patch}, []int{major, minor, patch}) >= 0
}

// CheckVersion returns the server's release, or refuses one that cannot play the role.
func CheckVersion(ctx context.Context, conn *db.Conn, role Role) (Version, error) {
	row, err := queryRow(ctx, conn, "SELECT @@version, @@version_comment")
	if err != nil {
		return Version{}, err
	}
	return supported(role, row[0], row[1])
}

func supported(role Role, version, comment string) (Version, error) {
	product, both := "MySQL", strings.ToLower(version+" "+comment)
	if i := slices.IndexFunc(lookalikes, func(name string) bool { return strings.Contains(both, strings.ToLower(name)) }); i >= 0 {
		product = lookalikes[i]
	}
	var v Version
	_, err := fmt.Sscanf(version, "%d.%d.%d", &v.Major, &v.Minor, &v.Patch)
	known := v.Major == 9 || v.Major == 8 && (v.Minor == 0 || v.Minor == 4)
	releases := "8.0, 8.4 or 9.x"
	if role == AsSource {
		known, releases = known || v.Major == 5 && v.Minor == 7, "5.7, "+releases
	}
	if product == "MySQL" && err == nil && known {
		return v, nil
	}
	return Version{}, &fault.Error{
		Class: fault.Precondition,
		Cause: fmt.Sprintf("the %s is %s %q, which partwise does not support", role, product, version),
		Next:  fmt.Sprintf("use MySQL %s as the %s", releases, role),
	}
}

// replicaWord is the server's word in SHOW REPLICA STATUS.
func (v Version) replicaWord() string {
	if v.AtLeast(8, 0, 22) {
		return "REPLICA"
	}
	return "SLAVE"
}

func (v Version) showReplicas() string {
	if v.AtLeast(8, 0, 22) {
		return "SHOW REPLICAS"
	}
	return "SHOW SLAVE HOSTS"
}

func (v Version) showLogStatus() string {
	if v.AtLeast(8, 2, 0) {
		return "SHOW BINARY LOG STATUS"
	}
	return "SHOW MASTER STATUS"
}
