// Works in a goroutine other than the first.
package main

import "time"

//go:noinline
func work(sum int) int {
	for lap := 0; lap < 1000000; lap++ {
		sum = sum*3 + lap
	}
	return sum
}

func main() {
	done := make(chan int)
	go func() {
		sum := 0
		for lap := 0; lap < 300; lap++ {
			sum = work(sum)
		}
		done <- sum
	}()
	<-done
	time.Sleep(200 * time.Millisecond)
}
