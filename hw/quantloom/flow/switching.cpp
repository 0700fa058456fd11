// Plays a trace to an and-inverter graph. switching.py writes the files, and says what is in them.
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

using Numbers = std::vector<int32_t>;

static Numbers next_list(std::istream &file) {
  int32_t count = 0;
  file.read(reinterpret_cast<char *>(&count), sizeof count);
  Numbers list(count);
  file.read(reinterpret_cast<char *>(list.data()), count * sizeof count);
  return list;
}

int main() {
  std::ifstream graph("graph.bin", std::ios::binary), trace("trace.txt");
  const Numbers sizes = next_list(graph), following = next_list(graph), gates = next_list(graph);
  const Numbers inputs = next_list(graph), outputs = next_list(graph);
  const size_t first_latch = 1 + sizes[0], first_gate = first_latch + following.size();
  const size_t nets = first_gate + gates.size() / 2;

  std::vector<uint8_t> values(nets), before(nets);
  std::vector<uint32_t> changes(nets), highs(nets);
  uint8_t *const value = values.data();
  auto literal = [value](int32_t each) { return value[each >> 1] ^ (each & 1); };

  long cycles = 0;
  for (std::string line; std::getline(trace, line);) {
    cycles++;
    auto recorded = [&line](int32_t place) {
      const char digit = line[place / 4];
      return (digit <= '9' ? digit - '0' : digit - 'a' + 10) >> (3 - place % 4) & 1;
    };
    for (size_t n = 0; n < inputs.size(); n += 2) value[inputs[n + 1] >> 1] = recorded(inputs[n]);
    const int32_t *gate = gates.data();
    for (size_t net = first_gate; net < nets; net++, gate += 2)
      value[net] = literal(gate[0]) & literal(gate[1]);
    for (size_t n = 0; cycles > 1 && n < outputs.size(); n += 3) {
      const int32_t place = outputs[n], valid = outputs[n + 2];
      if ((valid < 0 || recorded(valid)) && literal(outputs[n + 1]) != recorded(place)) {
        std::printf("%ld %d\n", cycles, place);
        return 0;
      }
    }
    for (size_t net = 0; net < nets; net++) {
      changes[net] += value[net] ^ before[net];
      highs[net] += value[net];
    }
    before = values;
    for (size_t n = 0; n < following.size(); n++)
      value[first_latch + n] = before[following[n] >> 1] ^ (following[n] & 1);
  }

  std::ofstream counts("counts.bin", std::ios::binary);
  for (const auto &each : {changes, highs})
    counts.write(reinterpret_cast<const char *>(each.data()), nets * sizeof each[0]);
  counts.close();
  std::printf("%ld\n", cycles);
  return !counts;
}
