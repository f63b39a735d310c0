package partition

// Parent is like Name, but for a subpartition it returns the name of its partition.
func (l *Layout) Parent(id int) (string, bool) {
	if id < 0 || id >= l.Len() {
		return "", false
	}
	return l.parts[id/l.fanOut()].Name, true
}
