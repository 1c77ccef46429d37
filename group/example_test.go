package group_test

import (
	"fmt"
	"log"

	"github.com/ottla/ottla/group"
)

// An assignor is a plain function of the members and the topics, so it can be
// tried without a cluster.
func ExampleAssignor() {
	members := []group.Subscription{
		{MemberID: "a", Topics: []string{"orders", "payments"}},
		{MemberID: "b", Topics: []string{"orders", "payments"}},
	}
	shares, err := group.Range().Assign(members, map[string]int32{"orders": 4, "payments": 4})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("a", shares["a"])
	fmt.Println("b", shares["b"])
	// Output:
	// a map[orders:[0 1] payments:[0 1]]
	// b map[orders:[2 3] payments:[2 3]]
}
