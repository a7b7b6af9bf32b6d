package spelling

import "testing"

func TestAbridge(t *testing.T) {
	for count, want := range []string{"", "1", "1, 2", "1, 2 and 1 more", "1, 2 and 2 more"} {
		if got := Abridge([]int{1, 2, 3, 4}[:count], 2); got != want {
			t.Errorf("%d items: got %q, want %q", count, got, want)
		}
	}
}
