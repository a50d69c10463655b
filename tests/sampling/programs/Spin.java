// The loop is compiled while it runs, and so before anything that returns from it has run.
public class Spin {
    static volatile int sink;

    public static void main(String[] arguments) {
        for (int lap = 0, laps = Integer.parseInt(arguments[0]); lap < laps; lap++) sink = lap;
    }
}
