package main

func Example() {
	main()
	// Output:
	// started a broker
	// sent ada: 2 teas (partition 0, offset 0)
	// sent grace: 1 coffee (partition 0, offset 1)
	// sent ada: 1 scone (partition 0, offset 2)
	// handled ada: 2 teas (partition 0, offset 0)
	// handled grace: 1 coffee (partition 0, offset 1)
	// handled ada: 1 scone (partition 0, offset 2)
	// group billing committed 3 orders
}
