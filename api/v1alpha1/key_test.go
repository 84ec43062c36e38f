package v1alpha1

import "testing"

func TestPlainKeysAreJudgedAsThePatternJudgesThem(t *testing.T) {
	for r := range rune(0x100) {
		for _, key := range []string{string(r), "a" + string(r), string(r) + "a"} {
			if got, want := ValidKey(key), !notInKey.MatchString(key); got != want {
				t.Errorf("ValidKey(%q) = %v, want %v", key, got, want)
			}
		}
	}
}
