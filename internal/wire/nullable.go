package wire

// Nullable returns s as a nullable string, which is null if s is empty.
func Nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// Text returns a nullable string's value, which is empty for null.
func Text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
