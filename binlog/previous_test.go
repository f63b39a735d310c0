package binlog

import "testing"

func FuzzPreviousGTIDs(f *testing.F) {
	for _, text := range []string{"", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:9", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1:tag:3-4"} {
		set, err := ParseGTIDSet(text)
		if got, ok := decodeGTIDSet(append(set.encode(), "CRC!"...)); err != nil || !ok || !got.Equal(set) {
			f.Fatalf("%s came back as %s, %v", text, got, err)
		}
		f.Add(set.encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if set, ok := decodeGTIDSet(data); ok {
			if again, err := ParseGTIDSet(set.String()); err != nil || !again.Equal(set) {
				t.Fatalf("%s reads as %s, %v", set, again, err)
			}
		}
	})
}
