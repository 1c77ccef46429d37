package cache

import "testing"

func TestTheCacheIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	for size, most := range map[int]int{1: MaxItems, MaxSize / 10: 10} {
		var c Cache[int, int]
		for key := range most + 200 {
			_, _ = c.Load(t.Context(), key, func() (Item[int], error) { return Item[int]{Size: size}, nil })
			if _, ok := c.Get(0); !ok {
				t.Fatalf("key %d displaced the one that is in use", key)
			}
		}
		if n := len(*c.entries.Load()); n != most {
			t.Errorf("it holds %d items of size %d, want %d", n, size, most)
		}
	}
}
